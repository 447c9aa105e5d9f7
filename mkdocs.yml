site_name: tfrl
site_description: Reinforcement learning for TensorFlow and Keras 3
site_dir: build/site
strict: true
use_directory_urls: false # so that the built pages open as files
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
watch: [README.md]

theme:
  name: material
  font: false # no request leaves the reader's machine
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - def_list
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }

not_in_nav: source/**
nav:
  - Overview: index.md
  - Tutorials:
      - tutorials/simulator.md
      - tutorials/plant.md
      - tutorials/log.md
      - tutorials/algorithm.md
  - Guides:
      - choosing.md
      - diagnostics.md
      - migrating.md
      - running.md
      - trainer.md
      - studies.md
      - trackers.md
      - devices.md
      - export.md
  - Simulators:
      - environments.md
      - plants.md
      - pixels.md
      - on_policy.md
  - Logs:
      - datasets.md
      - offline.md
      - decisions.md
  - Extending:
      - own_agent.md
      - replay.md
      - architecture.md
  - Reference:
      - reference/flags.md
      - reference/python.md
      - benchmarks.md
      - Agents:
          - a2c: agents/a2c.md
          - algae: agents/algae.md
          - bc: agents/bc.md
          - brisk: agents/brisk.md
          - brisk on a log: agents/brisk_offline.md
          - c51: agents/c51.md
          - cql: agents/cql.md
          - ddpg: agents/ddpg.md
          - discrete: agents/discrete.md
          - dqn: agents/dqn.md
          - iql: agents/iql.md
          - lenient_dqn: agents/lenient_dqn.md
          - pdqn: agents/pdqn.md
          - ppo: agents/ppo.md
          - prolonet: agents/prolonet.md
          - rebrac: agents/rebrac.md
          - reinforce: agents/reinforce.md
          - sac: agents/sac.md
          - sac_v: agents/sac_v.md
          - tabular_q: agents/tabular_q.md
          - td3: agents/td3.md
          - td3_bc: agents/td3_bc.md
          - td7: agents/td7.md
