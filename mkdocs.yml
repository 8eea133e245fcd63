# The manual as a site. `make docs` builds it into site/, and any warning fails the build.
site_name: Sourcekeep
site_description: Keeps AI agents' raw history under policy, rebuilds their memory from it, and says when it no longer can.
strict: true
hooks: [.ci/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# This theme comes with MkDocs, and so do its fonts and its search. The site loads nothing from other hosts.
theme:
  name: readthedocs
  highlightjs: false  # It would come from a CDN.

extra_css: [site.css]

markdown_extensions:
  - toc: { permalink: "#" }

# docs/index.md lists the same pages in the same parts.
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - mem0.md
      - watching.md
      - langgraph.md
      - graphiti.md
      - importing.md
      - capture.md
      - traces.md
      - outside.md
      - pipelines.md
      - markdown.md
      - erasure.md
      - failed-drill.md
      - disaster.md
      - migration.md
      - bench.md
      - budget.md
      - platform.md
      - console.md
      - sign-in.md
      - scaling.md
      - deployment.md
      - operations.md
  - Reference:
      - commands.md
      - settings.md
      - policy.md
      - formats.md
      - connectors.md
      - models.md
      - library.md
      - portable.md
      - storage-format.md
      - benchmarks.md
  - Explanation:
      - concepts.md
      - verdict.md
      - repair.md
      - retention.md
      - threat-model.md
      - architecture.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - SECURITY.md
