extends: no_video
stages:
  answer: {needs_tags: true}
prompts:
  stages:
    answer: {user: "Guess {question}\n{options}"}
