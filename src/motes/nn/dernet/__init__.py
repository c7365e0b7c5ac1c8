"""DERNet's blocks, from "From Spatial to Spectral: An Efficient, Frequency-Guided Feature Representation Learner
for Small Object Detection". Equation and table numbers are that paper's."""
