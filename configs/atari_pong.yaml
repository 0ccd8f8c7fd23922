# obench record --config configs/atari_pong.yaml
task: atari_pong
policy: track       # or intercept, or random
episodes: 2
seed: 0             # episode i has seed + i
max_steps: 500      # leave it out to play whole games
hold: 4             # raw frames for each action
sticky: 0.25
noop_max: 30
observation: ram    # or vision
