extends: checkpoint
tools:
  zoom: examples.zoom:ZOOM
stages:
  intuition: {tools: [seek_video_frames, zoom], max_turns: 4}
  arbitration: {tools: [seek_video_frames, zoom], max_turns: 4}
