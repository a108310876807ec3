"""Clips of video files, decoded by FFmpeg through PyAV."""
