"""Two-stage detectors, which propose boxes and then classify each: Faster R-CNN, its successors and DyFrDet.

Every shape follows from the shapes of the inputs. So a training step never waits for the device and replays as a CUDA
graph, and the same code is traced for export. Boxes are rectangles, as in `models.network`.
"""
