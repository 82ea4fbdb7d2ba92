Collections:
- Name: The default recipe
  README: configs/default/README.md
Models:
- Name: default_dusk
  In Collection: The default recipe
  Config: configs/default/default_dusk.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid dusk
    Metrics:
      mIoU: 50.65
- Name: default_idd
  In Collection: The default recipe
  Config: configs/default/default_idd.py
  Results:
  - Task: Semantic Segmentation
    Dataset: IDD Lite
    Metrics:
      mIoU: 47.46
- Name: default_chase
  In Collection: The default recipe
  Config: configs/default/default_chase.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CHASE_DB1
    Metrics:
      mIoU: 74.71
