# Section 3 and Appendices B, D and E. Settings left out take their defaults from stages.py.
prompts: prompts/paper.yaml
tools:
  seek_video_frames: reflect_r1.video.search:SEEK_VIDEO_FRAMES
overview:
  eval_max_frames: 768
stages:
  intuition:
    sees_overview: true
    tools: [seek_video_frames]
    max_turns: 10
    beta: 0.05
    warmup: held
  verification:
    evidence_from: [intuition]
    may_abstain: true
    accuracy: {right: 1, abstained: 0, wrong: -1, unanswered: -1}  # Eq. 7
    beta: 0.05
    warmup: held
  arbitration:
    continues: intuition
    quotes: [intuition, verification]
    tools: [seek_video_frames]
    max_turns: 10
    protects: [intuition, verification]  # Eq. 8
    beta: 0.005
