Collections:
- Name: Self-training
  README: configs/self_training/README.md
  Paper:
    Title: 'Pseudo-Label: The Simple and Efficient Semi-Supervised Learning Method for Deep Neural Networks'
Models:
- Name: self_training_dusk
  In Collection: Self-training
  Config: configs/self_training/self_training_dusk.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid dusk
    Metrics:
      mIoU: 41.41
- Name: self_training_idd
  In Collection: Self-training
  Config: configs/self_training/self_training_idd.py
  Results:
  - Task: Semantic Segmentation
    Dataset: IDD Lite
    Metrics:
      mIoU: 41.49
- Name: self_training_chase
  In Collection: Self-training
  Config: configs/self_training/self_training_chase.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CHASE_DB1
    Metrics:
      mIoU: 72.28
