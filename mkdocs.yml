site_name: NISMO
site_description: Bayesian evidence with an honest error bar
theme:
  name: readthedocs
  highlightjs: true

nav:
  - Home: index.md
  - Quick start: quickstart.md
  - The method: method.md
  - Gradients and hierarchical models: gradients.md
  - Choosing settings: settings.md
  - Results and checks: results.md
  - Comparing models and plots: plots.md
  - Stan: stan.md
  - PyMC and bambi: pymc.md
  - NumPyro: numpyro.md
  - Cobaya: cobaya.md
  - The command: command.md
  - Working with other packages: other-packages.md
  - Parallel runs and clusters: parallel.md
  - JAX: jax.md
  - Benchmarks: benchmarks.md
  - API reference: api.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # Types are given once, in the signatures.
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_bases: false
            show_source: false
