site_name: kafka-retry
strict: true
theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: hooks.py
validation: {omitted_files: warn, anchors: warn}
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_source: false, show_if_no_docstring: true}
nav:
  - Tutorial: index.md
  - How to:
      - Retry a call: handlers.md
      - Retry a topic's records: consuming.md
      - Survive crashes and outages: durability.md
      - Recipes: recipes.md
      - Test your handlers: testing.md
      - Keep secrets, and erase a person: security.md
      - Run workers: workers.md
      - Replay dead letters: dead-letters.md
      - Pause, limit and cancel: operating.md
      - Use the dashboard: dashboard.md
      - Deploy: deploying.md
      - Size a deployment: sizing.md
      - Answer an alert: runbook.md
      - Come from tenacity: from-tenacity.md
      - Come from Celery: from-celery.md
      - Come from Spring Kafka: from-spring.md
  - Reference:
      - Python API: api.md
      - Settings: settings.md
      - Rules: rules.md
      - Topics: topics.md
      - Tables: history.md
      - Other languages: protocol.md
      - Glossary: glossary.md
  - Background:
      - Architecture: architecture.md
      - Performance: performance.md
      - Reliability: reliability.md
