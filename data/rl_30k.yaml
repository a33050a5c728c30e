# 30,000 of the questions that the judge missed, in Appendix C's shares.
size: 30000
pool: data/hard.jsonl
sources:
  llava_video: {share: 0.485}
  panda70m: {share: 0.273}
  nextqa: {}
  perception_test: {}
  clevrer: {}
  star: {}
