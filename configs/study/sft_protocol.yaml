# A model trained from scratch follows only prompts that it has seen. So SFT teaches those of every variant.
extends: ../demo/protocol.yaml
stages:
  second_look: {continues: intuition, quotes: [intuition], tools: [seek_video_frames], max_turns: 2}
  reflection: {continues: intuition}
  guess: {}
prompts:
  stages:
    second_look: {user: "First {intuition.answer}"}
    reflection: {user: Review}
    guess: {user: "Guess {question}\n{options}"}
