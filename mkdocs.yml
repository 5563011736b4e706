site_name: causalab-concepts
strict: true
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_section_style: list
            # One entry may describe several arguments.
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
nav:
  - index.md
  - Walk-throughs: [walk-survey.md, walk-model.md]
  - Studies: [report.md, configuration.md, designs.md, labels.md, robustness.md, paper.md, troubleshooting.md]
  - Models: [api.md, interchange.md, steering.md, manifolds.md, causalab.md]
  - Background: [method.md, estimator.md, validation.md, speed.md, scale.md, formats.md, results.md]
  - Development: [architecture.md, contributing.md]
  - Reference:
      - reference/index.md
      - reference/studies.md
      - reference/subspaces.md
      - reference/effects.md
      - reference/interventions.md
