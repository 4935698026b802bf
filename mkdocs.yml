site_name: tomoloop
site_description: Train 3D networks on cryo-electron tomograms, in napari or headless
site_dir: build/manual
# The built pages then also work from a disk, with no server.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins: [search]
hooks: [scripts/reference.py]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Overview: index.md
  - Install: install.md
  - Guides:
      - Five-minute tutorial: tutorial.md
      - From existing labels: labels.md
      - Reading the curves: curves.md
      - Denoising: denoising.md
      - Picks to Warp and RELION: picks.md
      - Clusters: clusters.md
      - Coming from easymode: easymode.md
      - Other tasks: other-tasks.md
  - In depth:
      - The viewer: viewer.md
      - The main commands: commands.md
      - The training workbench: training.md
      - Python: python.md
      - Formats: files.md
      - Performance: performance.md
      - Architecture: architecture.md
  - Reference:
      - About the reference: reference.md
      - Commands: reference/commands.md
      - Settings: reference/settings.md
      - Python API: reference/python.md
