extends: ../ablations/no_abstention_incentive/protocol.yaml
prompts:
  stages:
    verification: {user: "Check{evidence}{question}\n{options}"}
