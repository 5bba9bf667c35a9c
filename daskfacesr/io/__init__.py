"""Where faces come from: folders, archives, image files, landmark and box tables."""
