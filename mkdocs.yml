site_name: bigridge
strict: true
use_directory_urls: false  # so that the site also opens from a folder

theme:
  name: readthedocs
  highlightjs: false  # It would come from the network, so Pygments colours the code instead.
extra_css: [site.css]

hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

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
            inherited_members: true
            filters: ["!^_"]
            separate_signature: true
            merge_init_into_class: true
            line_length: 100
            docstring_section_style: list
            # One entry may describe several arguments, and attributes have no annotations.
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false

nav:
  - Home: index.md
  - Tutorials:
      - A table: tutorial-table.md
      - Text: tutorial-text.md
      - Recommendations: tutorial-recommendations.md
      - Genotypes: tutorial-genotypes.md
  - Guides:
      - choosing.md
      - tables.md
      - formats.md
      - models.md
      - recommending.md
      - reports.md
      - pipeline.md
      - large-jobs.md
      - cluster.md
      - dashboard.md
  - Reference:
      - Commands and Python: reference.md
      - methods.md
      - store.md
  - The project:
      - benchmarks.md
      - scaling.md
      - changelog.md
      - releases.md
      - architecture.md
      - contributing.md
