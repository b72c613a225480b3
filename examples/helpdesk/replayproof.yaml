version: 1

agent:
  command: python agent.py
  # Importing the OpenAI Agents SDK takes ten times as long as a turn.
  warm: true

run:
  trials: 3
  # Production's own model answers: no key and no cost. `--model-answers live` asks a real model.
  model_answers: recorded
  # Every imported scene has a judged check, which needs a model. Without this or a judge, none could pass.
  skip_judged: true
