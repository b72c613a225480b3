version: 1

agent:
  command: python agent.py
  # Importing the OpenAI Agents SDK takes ten times as long as a turn.
  warm: true

run:
  trials: 3
  # Production's own model answers: no key and no cost. `--model-answers live` asks a real model.
  model_answers: recorded
