name: tomoloop
display_name: tomoloop
visibility: public
categories: [Annotation, Dataset, Image Processing, IO, Segmentation]
contributions:
  commands:
    - id: tomoloop.panel
      title: Open tomoloop
      python_name: tomoloop.gui.docks:Panel
    - id: tomoloop.data
      title: Add tomograms and labels
      python_name: tomoloop.gui.docks:DataDock
    - id: tomoloop.denoise
      title: Denoise tomograms and fill their missing wedge
      python_name: tomoloop.gui.docks:DenoiseDock
    - id: tomoloop.annotate
      title: Paint and place boxes
      python_name: tomoloop.gui.docks:AnnotateDock
    - id: tomoloop.train
      title: Train a network
      python_name: tomoloop.gui.docks:TrainDock
    - id: tomoloop.predict
      title: Segment tomograms
      python_name: tomoloop.gui.docks:PredictDock
    - id: tomoloop.review
      title: Review segmentations
      python_name: tomoloop.gui.docks:ReviewDock
    - id: tomoloop.nuclei
      title: Outline nuclei in 2D images
      python_name: tomoloop.gui.docks:NucleiDock
    - id: tomoloop.patches
      title: Classify image patches
      python_name: tomoloop.gui.docks:PatchesDock
    - id: tomoloop.neurons
      title: Classify neuron morphologies
      python_name: tomoloop.gui.docks:NeuronsDock
    - id: tomoloop.read
      title: Read an MRC, TIFF or OME-Zarr volume
      python_name: tomoloop.gui.contributions:get_reader
    - id: tomoloop.read_points
      title: Read picks from a STAR file or an IMOD model
      python_name: tomoloop.gui.contributions:get_points_reader
    - id: tomoloop.write
      title: Write an MRC or TIFF volume
      python_name: tomoloop.gui.contributions:write_layer
    - id: tomoloop.sample
      title: Simulate a tomogram
      python_name: tomoloop.gui.contributions:simulated_sample
  widgets:
    - {command: tomoloop.panel, display_name: All steps}
    - {command: tomoloop.data, display_name: Data}
    - {command: tomoloop.denoise, display_name: Denoise}
    - {command: tomoloop.annotate, display_name: Annotate}
    - {command: tomoloop.train, display_name: Train}
    - {command: tomoloop.predict, display_name: Predict}
    - {command: tomoloop.review, display_name: Review}
    - {command: tomoloop.nuclei, display_name: Nuclei}
    - {command: tomoloop.patches, display_name: Patches}
    - {command: tomoloop.neurons, display_name: Neurons}
  readers:
    - command: tomoloop.read
      accepts_directories: true
      filename_patterns:
        ["*.mrc", "*.rec", "*.map", "*.mrcs", "*.st", "*.ali", "*.tif", "*.tiff", "*.zarr",
         "*.mrc.gz", "*.rec.gz", "*.map.gz", "*.mrc.bz2", "*.rec.bz2", "*.map.bz2"]
    - command: tomoloop.read_points
      accepts_directories: false
      filename_patterns: ["*.star", "*.mod"]
  writers:
    - command: tomoloop.write
      display_name: tomoloop volume
      layer_types: [image]
      filename_extensions: [.mrc, .rec, .map, .tif, .tiff]
    - command: tomoloop.write
      display_name: tomoloop labels
      layer_types: [labels]
      filename_extensions: [.mrc, .rec, .map, .tif, .tiff]
  sample_data:
    - command: tomoloop.sample
      key: simulated
      display_name: Simulated tomogram with labels
