# Scores a model of CamVid's 11 classes, in SegNet's order, on the 7 classes of IDD Lite.
format_version: 1
classes: [drivable, non-drivable, living things, vehicles, roadside objects, far objects, sky]
map:
  0: sky
  1: far objects  # building
  2: roadside objects  # pole
  3: drivable  # road
  4: non-drivable  # pavement
  5: far objects  # tree
  6: roadside objects  # sign
  7: roadside objects  # fence
  8: vehicles  # car
  9: living things  # pedestrian
  10: living things  # bicyclist
