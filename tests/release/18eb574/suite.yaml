tasks:
  tiny:
    config: source.py
    checkpoint: source.pth
    images: images
    test_images: images
    test_labels: labels
methods:
  source: {}
  hcl:
    iters: 2
