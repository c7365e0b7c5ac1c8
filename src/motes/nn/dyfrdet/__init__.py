"""The blocks of "DyFrDet: Towards Accurate Small Object Detection via Dynamic Frequency Suppression
with Label Disambiguation". Equation and table numbers are that paper's."""
