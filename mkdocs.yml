# `make docs` builds the manual into site/, and fails on any broken link or anchor.
site_name: tsindex
site_description: Exact DTW search and Bayesian network forecasts over a PostgreSQL table
strict: true
use_directory_urls: false  # The pages then open straight from the folder, with no web server.
hooks: [docs/mkdocs_hook.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, tsindex]

nav:
  - Home: README.md
  - Installing: docs/install.md
  - docs/tutorial.md
  - How to:
      - docs/how-to/managed-server.md
      - docs/how-to/timescaledb.md
      - docs/how-to/narrow-table.md
      - docs/how-to/tenants.md
      - docs/how-to/sales.md
      - docs/how-to/classify.md
      - docs/how-to/container.md
      - docs/how-to/change-a-model.md
      - docs/how-to/upgrade.md
  - Your data:
      - docs/loading.md
      - docs/sources.md
  - Search:
      - docs/search.md
      - docs/patterns.md
      - docs/discovery.md
  - Forecast:
      - docs/forecasting.md
      - docs/buckets.md
      - docs/scenarios.md
      - docs/evaluating.md
      - docs/changes.md
      - docs/monitoring.md
      - docs/learning.md
      - docs/dlm.md
  - Interfaces:
      - docs/cli.md
      - docs/sql.md
      - docs/relay.md
      - docs/sqlalchemy.md
      - examples/motorway/README.md
  - Production:
      - docs/operations.md
      - docs/notifications.md
      - docs/access.md
  - Reference:
      - docs/reference/python.md
      - docs/reference/sql.md
      - docs/guarantees.md
      - docs/glossary.md
      - CHANGELOG.md
  - Background:
      - docs/search-methods.md
      - docs/forecast-methods.md
      - docs/learning-methods.md
      - docs/performance.md
      - docs/architecture.md
      - CONTRIBUTING.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.superfences
  - sane_lists
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
