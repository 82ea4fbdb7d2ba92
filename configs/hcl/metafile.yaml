Collections:
- Name: HCL
  README: configs/hcl/README.md
  Paper:
    Title: 'Model Adaptation: Historical Contrastive Learning for Unsupervised Domain Adaptation without
      Source Data'
    URL: https://arxiv.org/abs/2110.03374
Models:
- Name: hcl_dusk
  In Collection: HCL
  Config: configs/hcl/hcl_dusk.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid dusk
    Metrics:
      mIoU: 41.81
- Name: hcl_idd
  In Collection: HCL
  Config: configs/hcl/hcl_idd.py
  Results:
  - Task: Semantic Segmentation
    Dataset: IDD Lite
    Metrics:
      mIoU: 40.79
- Name: hcl_chase
  In Collection: HCL
  Config: configs/hcl/hcl_chase.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CHASE_DB1
    Metrics:
      mIoU: 72.86
- Name: hcid_dusk
  In Collection: HCL
  Config: configs/hcl/hcid_dusk.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid dusk
    Metrics:
      mIoU: 41.22
- Name: hcid_idd
  In Collection: HCL
  Config: configs/hcl/hcid_idd.py
  Results:
  - Task: Semantic Segmentation
    Dataset: IDD Lite
    Metrics:
      mIoU: 41.65
- Name: hcid_chase
  In Collection: HCL
  Config: configs/hcl/hcid_chase.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CHASE_DB1
    Metrics:
      mIoU: 72.24
- Name: hccd_dusk
  In Collection: HCL
  Config: configs/hcl/hccd_dusk.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CamVid dusk
    Metrics:
      mIoU: 41.36
- Name: hccd_idd
  In Collection: HCL
  Config: configs/hcl/hccd_idd.py
  Results:
  - Task: Semantic Segmentation
    Dataset: IDD Lite
    Metrics:
      mIoU: 41.7
- Name: hccd_chase
  In Collection: HCL
  Config: configs/hcl/hccd_chase.py
  Results:
  - Task: Semantic Segmentation
    Dataset: CHASE_DB1
    Metrics:
      mIoU: 72.14
