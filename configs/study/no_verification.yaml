extends: ../ablations/no_verification/protocol.yaml
prompts:
  stages:
    arbitration: {user: "First {intuition.answer}"}
