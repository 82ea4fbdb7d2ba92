Collections:
- Name: Mean Teacher
  README: configs/mean_teacher/README.md
  Paper:
    Title: Mean teachers are better role models
Models:
- Name: mean_teacher_dusk
  In Collection: Mean Teacher
  Config: configs/mean_teacher/mean_teacher_dusk.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid dusk
    Metrics:
      mIoU: 42.2
- Name: mean_teacher_idd
  In Collection: Mean Teacher
  Config: configs/mean_teacher/mean_teacher_idd.py
  Results:
  - Task: Semantic Segmentation
    Dataset: IDD Lite
    Metrics:
      mIoU: 41.6
- Name: mean_teacher_chase
  In Collection: Mean Teacher
  Config: configs/mean_teacher/mean_teacher_chase.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CHASE_DB1
    Metrics:
      mIoU: 71.6
