# The questions for the teacher. Each gives up to three stages; `synthesize --size 90000` keeps 30,000 of each.
# The two shares are Appendix C's. It gives none for the other four, which divide the rest by their sizes.
size: 60000
sources:
  llava_video: {data: data/llava_video, format: llava_video, share: 0.485}
  panda70m: {data: data/panda70m/questions.jsonl, share: 0.273}
  nextqa: {data: data/nextqa/train.csv, format: nextqa}
  perception_test: {data: data/perception_test/mc_question_train.json, format: perception_test}
  clevrer: {data: data/clevrer/train.json, format: clevrer}
  star: {data: data/star/STAR_train.json, format: star}
exclude:
  - videomme=lmms-lab/Video-MME
  - longvideobench=longvideobench/LongVideoBench
  - mlvu=MLVU/MVLU
  - nextqa=data/nextqa/val.csv
  - nextqa=data/nextqa/test.csv
