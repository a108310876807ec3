"""Sources of images with annotated objects, in the formats that labelling tools write.

The formats differ only in how they store annotations. So each one is parsed, when its source is
opened, into objects in COCO's form, and these are flattened into one table of NumPy arrays. One
base class serves every such table, which is why all formats give the same fields. What is slow to
parse is kept in the user's cache folder until a file changes.

    Shared by all formats
      object_table.py    the table, and how objects become its columns
      annotated.py       the base source, which turns the table's rows into examples
      outlines.py        polygons and run-length encodings: their boxes, storage and masks
      skeletons.py       which keypoints a flip swaps

    COCO: one JSON file for the dataset
      coco.py            the source
      coco_index.py      the file as a table

    VOC and LabelMe: an XML or JSON file for each image, with classes given by name
      voc.py, labelme.py the sources, and their parsers
      sidecars.py        finding such files' images, and numbering their classes
      voc_layout.py      where VOC's splits, images and XML files are

    YOLO: a text file for each image
      yolo.py            the source
      yolo_labels.py     the label files' lines
      yolo_layout.py     where the splits, images and class names are
      yolo_files.py      which text files are labels, and of which images
      yolo_settings.py   data.yaml and obj.data
"""
