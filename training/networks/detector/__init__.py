"""The MorphXAI detector: RT-DETR with morphology heads, and a dense head for blood cells."""
