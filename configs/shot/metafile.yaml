Collections:
- Name: SHOT-IM
  README: configs/shot/README.md
  Paper:
    Title: Do We Really Need to Access the Source Data? Source Hypothesis Transfer for Unsupervised
      Domain Adaptation
Models:
- Name: shot_dusk
  In Collection: SHOT-IM
  Config: configs/shot/shot_dusk.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid dusk
    Metrics:
      mIoU: 43.9
- Name: shot_idd
  In Collection: SHOT-IM
  Config: configs/shot/shot_idd.py
  Results:
  - Task: Semantic Segmentation
    Dataset: IDD Lite
    Metrics:
      mIoU: 43.09
- Name: shot_chase
  In Collection: SHOT-IM
  Config: configs/shot/shot_chase.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CHASE_DB1
    Metrics:
      mIoU: 71.76
