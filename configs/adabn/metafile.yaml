Collections:
- Name: AdaBN
  README: configs/adabn/README.md
  Paper:
    Title: Revisiting Batch Normalization For Practical Domain Adaptation
Models:
- Name: adabn_dusk
  In Collection: AdaBN
  Config: configs/adabn/adabn_dusk.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid dusk
    Metrics:
      mIoU: 41.94
- Name: adabn_idd
  In Collection: AdaBN
  Config: configs/adabn/adabn_idd.py
  Results:
  - Task: Semantic Segmentation
    Dataset: IDD Lite
    Metrics:
      mIoU: 41.28
- Name: adabn_chase
  In Collection: AdaBN
  Config: configs/adabn/adabn_chase.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CHASE_DB1
    Metrics:
      mIoU: 71.19
