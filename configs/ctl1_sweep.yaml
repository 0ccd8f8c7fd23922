# obench run ctl1_sweep --config configs/ctl1_sweep.yaml --outdir runs/ctl1_sweep
task: ctl1_sweep
gammas: [0.0, 0.5, 1.15]
nuisance_interaction_weights: [0.0, 0.5]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
