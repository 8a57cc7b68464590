"""The modality of images: importing, augmentation, triggers, models and fast CPU kernels."""
