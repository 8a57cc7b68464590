"""Python runs this at its start. It puts the mock in once the product is loaded, so Ray's own processes stay light."""

import sys
from importlib.machinery import PathFinder


class AfterImport:
    def find_spec(self, name, path, target=None):
        if name != "fl.training.devices":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_mock(module):
            load(module)
            from tests.stand_ins.gpus.process import install

            install(module)

        spec.loader.exec_module = load_and_mock
        return spec


sys.meta_path.insert(0, AfterImport())
