Collections:
- Name: Tent
  README: configs/tent/README.md
  Paper:
    Title: 'Tent: Fully Test-time Adaptation by Entropy Minimization'
Models:
- Name: tent_dusk
  In Collection: Tent
  Config: configs/tent/tent_dusk.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid dusk
    Metrics:
      mIoU: 41.53
- Name: tent_idd
  In Collection: Tent
  Config: configs/tent/tent_idd.py
  Results:
  - Task: Semantic Segmentation
    Dataset: IDD Lite
    Metrics:
      mIoU: 41.84
- Name: tent_chase
  In Collection: Tent
  Config: configs/tent/tent_chase.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CHASE_DB1
    Metrics:
      mIoU: 72.06
