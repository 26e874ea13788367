"""Groups and time, as a layer over an Imputer that takes its rows one by one.

Up to three experts predict a gap: the exchangeable answer plus its neighbours' residuals, a
multilevel model, and a state-space model. `blend` weighs them on cells hidden like the real gaps.
The layer saves only parameters: offsets and states come from the rows that each call is given.
"""
