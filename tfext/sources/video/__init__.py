"""Reads clips of video files as `tfext.Videos`. FFmpeg decodes them, through PyAV.

Most frames of a video depend on others, so a clip has to be decoded from the key frame before it.
To do that quickly and exactly, each file is read through once, at its first use, and the times of
its frames and the positions of its key frames are cached.

    catalogue.py  lists the videos that a path stands for, with their labels.
    timeline.py   scans one video for its `Timeline`, which is what is cached.
    pixels.py     decodes chosen frames with the help of that timeline.
    ffmpeg.py     opens files and decoders with safe options, and translates FFmpeg's errors.
    videos.py     `Videos`, the public source, which chooses the frames of each clip.

A clip's pixels are those of a plain decode from the start of the file. Where seeking fails or
would not give them, that plain decode is the fallback. PyAV is optional, so these modules import
it only when it is used.
"""
