# obench run ctl1_analytic --config configs/ctl1_analytic.yaml --outdir runs/ctl1
task: ctl1_analytic
seed: 0
n_train: 4000
n_test: 4000
beta1: 0.35         # the target readout is (beta1, beta2, gamma)
beta2: 0.25
gamma: 1.15
nuisance_interaction_weight: 0.0
controller_gain: 0.8
max_strength: 2.0
include_interaction_only: false
