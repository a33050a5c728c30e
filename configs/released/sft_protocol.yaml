extends: released
overview: {max_frames: 60}
