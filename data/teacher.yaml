# For a teacher behind a server, which gets every frame as a picture. The student is trained with its own overview.
extends: checkpoint
overview: {max_frames: 64}
