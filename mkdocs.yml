site_name: ppca_tfp
site_description: Latent variable models for noisy tables full of gaps
# The pages stay where a git host shows them, and the hook gathers them.
docs_dir: docs/site/assets
site_dir: build/site
hooks: [docs/site/hooks.py]
watch: [README.md, CHANGELOG.md, docs, notebooks]
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight, toc.follow]
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as a git host makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search:
      # Split at dots and underscores too, so that "interval" finds `impute_interval`.
      separator: '[\s\-_.,:=()\[\]"`/]+'
  - mkdocs-jupyter:
      include: ["*.ipynb"]
      execute: false
      cache: false
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/docstrings.py]
            docstring_style: null
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: README.md
  - Manual:
      - Start:
          - docs/models.md
          - docs/missing-data.md
          - docs/calibration.md
      - Filling and sharing tables:
          - docs/imputer.md
          - docs/pooling.md
          - docs/synthetic.md
      - Kinds of data:
          - docs/likelihoods.md
          - docs/measured.md
          - docs/outliers.md
          - docs/time.md
          - docs/groups.md
          - docs/scale.md
      - Models:
          - docs/pca-and-ppca.md
          - docs/bayesian-pca.md
          - docs/factor-analysis.md
          - docs/ica.md
          - docs/mixtures.md
          - docs/maps.md
          - docs/nonlinear.md
          - docs/tfp.md
      - Tools:
          - docs/plots.md
          - docs/cli.md
          - docs/files.md
          - docs/explorer.md
      - Inside:
          - docs/maths.md
          - docs/model-files.md
          - docs/architecture.md
  - Notebooks:
      - notebooks/01_quick_start.ipynb
      - notebooks/02_ppca_three_ways.ipynb
      - notebooks/03_choosing_the_dimension.ipynb
      - notebooks/04_questionnaire_factors.ipynb
      - notebooks/05_source_separation.ipynb
      - notebooks/06_multiple_imputation.ipynb
      - notebooks/07_mixtures.ipynb
      - notebooks/08_catalogue_maps.ipynb
      - notebooks/09_nonlinear_maps.ipynb
      - notebooks/10_classical_pca.ipynb
      - notebooks/11_your_own_model.ipynb
      - notebooks/12_series_and_panels.ipynb
      - notebooks/13_synthetic_tables.ipynb
  - API:
      - docs/api.md
      - docs/api/imputer.md
      - docs/api/linear.md
      - docs/api/mixtures.md
      - docs/api/maps.md
      - docs/api/nonlinear.md
      - docs/api/joint-model.md
      - docs/api/functions.md
      - docs/api/plots.md
      - docs/api/joints.md
  - Benchmarks: docs/benchmarks.md
  - Changelog: CHANGELOG.md
