"""Reads clips of video files as `tfext.Videos`. FFmpeg decodes them, through PyAV.

Most frames of a video depend on others, so a clip has to be decoded from the key frame before it.
To do that quickly and exactly, each file is read through once, at its first use, and the times of
its frames and the positions of its key frames are cached.

    catalogue.py  makes the `Folder`, `Table` or `Tar` that lists the videos.
    tables.py     finds a table's column of paths, and reads lists without a header.
    spans.py      finds the part of each video to use, in the table's columns.
    files.py      reads a video's file, ahead of time if it is small.
    timeline.py   scans one video for its `Timeline`, which is what is cached.
    crop.py       reads the crop that a container asks for, as part of that scan.
    sampling.py   chooses the frames of each clip.
    pixels.py     decodes chosen frames with the help of that timeline.
    ffmpeg.py     opens files and decoders with safe options, and translates FFmpeg's errors.
    videos.py     `Videos`, the public source.

A clip's pixels are those of a plain decode from the start of the file. Where seeking fails or
would not give them, that plain decode is the fallback. PyAV is optional, so these modules import
it only when it is used.
"""
