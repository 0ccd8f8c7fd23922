# obench record --config configs/atari.yaml
task: atari
game: breakout
policy: random
episodes: 3
seed: 0
mode: 0
difficulty: 0
