# What `make study` runs. Seeds up to 5, and from 100, are for development.
seeds: [6, 7, 8, 9, 10]
videos: {sft: 1500, rl: 200, test: 100}  # six questions each
steps: {sft: 3200, warmup: 60, full_chain: 100}
rl_flags: [--learning_rate, 2.0e-4, --warmup_steps, 10]  # at 4e-4, intuition can take over arbitration's window

# Each is trained from the seed's SFT checkpoint by the demo's recipes, with these layers over the demo's protocol.
variants:
  full: {}
  joint_end_to_end: {layers: [configs/ablations/joint_end_to_end/protocol.yaml], warmup: false}
  no_verification: {layers: [configs/study/no_verification.yaml]}
  no_advantage_decoupling:
    layers: [configs/ablations/no_advantage_decoupling/protocol.yaml]
    flags: [--advantage_scope, global]
  no_abstention_incentive: {layers: [configs/study/no_abstention_incentive.yaml]}
  no_anti_corruption_penalty: {layers: [configs/ablations/no_anti_corruption_penalty/protocol.yaml]}
  closed_loop: {layers: [configs/study/closed_loop.yaml]}

# Each runs a trained model under another protocol.
controls:
  sft_closed_loop: {model: sft, layers: [configs/study/closed_loop.yaml]}
  random_frames: {model: full, layers: [random_frames]}
  majority_vote: {model: full, layers: [majority_vote]}
  no_video: {model: full, layers: [configs/study/no_video.yaml]}
