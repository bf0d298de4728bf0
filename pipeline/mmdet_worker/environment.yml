# For `pipe extract-boxes --model mmdet:CONFIG`. mmdet 3.3 refuses mmcv 2.2, and 2.1 is built for Python 3.10.
name: groupact-mmdet
channels:
  - conda-forge
dependencies:
  - python=3.10
  - mmcv=2.1.0
  - mmdet=3.3.0
  - torchvision
  - numpy<2
  - setuptools<80
