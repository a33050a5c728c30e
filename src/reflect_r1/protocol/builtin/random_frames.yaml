# Control: searches ignore the query, and return random frames from the window that was asked for.
extends: checkpoint
variant: random_frames
tools:
  seek_video_frames: reflect_r1.video.search:SEEK_RANDOM_FRAMES
