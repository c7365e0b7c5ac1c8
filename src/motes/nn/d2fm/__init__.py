"""D2FM's blocks, from "Exploiting a Deformable and Dilated Feature Fusion Module for Object Detection"."""
