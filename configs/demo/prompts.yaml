stages:
  intuition:
    user: "{overview}{question}\n{options}"
  verification:
    user: "Check{evidence}{question}\n{options}"
  arbitration:
    user: "First {intuition.answer}, then {verification.answer}"
no_evidence: " nothing."
no_answer: nothing
