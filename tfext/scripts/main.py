"""The `tfext` command, which runs the script that its first argument names."""

import importlib
import sys

import tfext

COMMANDS = {
    "demo": "Build, load and draw small synthetic datasets. Needs no download.",
    "samples": "Write the small synthetic datasets that the manual's examples read.",
    "show": "Draw a contact sheet of a dataset, after a pipeline.",
    "check": "Report every problem in records, images, a STEP tree or a built dataset.",
    "stats": "Count examples, classes, image sizes, channel statistics and duplicates.",
    "build": "Turn a dataset into a standard, versioned TFDS dataset.",
    "preprocess": "Run a pipeline once, and store the result as TFRecords.",
    "index": "Store the index of TFRecord or tar files beside them.",
    "bench": "Time a pipeline stage by stage, and name its bottleneck.",
    "build_step_data": "Convert STEP data to DeepLab2's records.",
    "stq": "Score predicted panoptic PNGs against the true ones.",
    "submission": "Check predicted panoptic PNGs against a split's frames, and pack them.",
}


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help", "help"):
        print("usage: tfext COMMAND [--help] [flags]\n       tfext --version\n")
        for command, summary in COMMANDS.items():
            print(f"  {command:<16} {summary}")
        print("\nExample:\n  tfext show photos/ --output=sheet.png")
    elif name == "--version":
        print(f"tfext {tfext.__version__}")
    elif name in COMMANDS:
        importlib.import_module(f"tfext.scripts.{name}").COMMAND.run(sys.argv[2:])
    else:
        sys.exit(f'tfext: there is no command "{name}". The commands: {", ".join(COMMANDS)}.')


if __name__ == "__main__":
    main()
