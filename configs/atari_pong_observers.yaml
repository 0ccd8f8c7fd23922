# obench run atari_pong --config configs/atari_pong_observers.yaml --outdir runs/pong
task: atari_pong
episodes: 3
seed: 0             # episode i has seed + i
max_steps: 500      # leave it out to play whole games
deadband: 5         # pixels of action × direction that give NOOP
controller_gain: 1.0
sticky: 0.25
