"""What editors and type checkers see of the names that `__init__.py` loads on first use."""

from . import joints as joints
from . import plots as plots
from .analysis.comparison import compare_models as compare_models
from .analysis.cross_check import cross_check as cross_check
from .analysis.dimension import select_n_components as select_n_components
from .analysis.pooling import pool as pool
from .analysis.pooling import pool_test as pool_test
from .analysis.synthetic import hide_at_random as hide_at_random
from .analysis.synthetic import hide_below_limit as hide_below_limit
from .analysis.synthetic import hide_blocks as hide_blocks
from .analysis.synthetic import make_low_rank as make_low_rank
from .analysis.synthetic_check import check_synthetic as check_synthetic
from .app.explorer import explore as explore
from .base.saving import load as load
from .data.measured import measured as measured
from .data.sources import observed as observed
from .dynamic.estimator import DynamicPPCA as DynamicPPCA
from .imputer import Imputer as Imputer
from .io import read_table as read_table
from .linear.bayesian_pca import BayesianPCA as BayesianPCA
from .linear.factor_analysis import FactorAnalysis as FactorAnalysis
from .linear.ica import ICA as ICA
from .linear.pca import PCA as PCA
from .linear.ppca import PPCA as PPCA
from .mixture.classifier import DensityClassifier as DensityClassifier
from .mixture.gaussian import GaussianMixture as GaussianMixture
from .mixture.kmeans import KMeans as KMeans
from .mixture.ppca import MixturePPCA as MixturePPCA
from .nonlinear.autoencoder import Autoencoder as Autoencoder
from .nonlinear.isomap import Isomap as Isomap
from .nonlinear.kernel_pca import KernelPCA as KernelPCA
from .nonlinear.lle import LLE as LLE
from .nonlinear.mds import MDS as MDS
from .tfp.estimator import JointModel as JointModel
from .topographic.gtm import GTM as GTM
from .topographic.negentropy import NegentropyClustering as NegentropyClustering
from .topographic.pps import PPS as PPS
from .topographic.pps import SphericalPPS as SphericalPPS
from .topographic.som import SOM as SOM

__version__: str
