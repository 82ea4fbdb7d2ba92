import re
import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).parent
VERSION = re.findall(r"__version__ = '(.+)'", (HERE / 'mmhcl/version.py').read_text())[0]
PRIOR = ['huggingface_hub>=0.20', 'safetensors']
GEO = ['rasterio>=1.3']
MMDET = ['mmdet==3.3.0']  # Mask2Former and MaskFormer are built from its parts


class BuildWithMim(build_py):
    """Adds ``mmhcl/.mim``, where OpenMMLab's ``mim`` looks for configs and tools."""

    def run(self):
        super().run()
        mim = Path(self.build_lib, 'mmhcl', '.mim')
        shutil.rmtree(mim, ignore_errors=True)  # an earlier build's
        for name in ('configs', 'tools'):
            shutil.copytree(HERE / name, mim / name, ignore=shutil.ignore_patterns('__pycache__'))
        shutil.copy(HERE / 'model-index.yml', mim)


setup(
    name='mmhcl',
    version=VERSION,
    description='Source-free domain adaptation for MMSegmentation',
    long_description=(HERE / 'README.md').read_text(encoding='utf-8'),
    long_description_content_type='text/markdown',
    project_urls={'Paper': 'https://arxiv.org/abs/2110.03374'},
    cmdclass={'build_py': BuildWithMim},
    packages=find_packages(include=['mmhcl', 'mmhcl.*']),
    py_modules=['_mmhcl_command'],
    package_data={'mmhcl': ['py.typed', 'report/templates/*'], '': ['*.json']},
    python_requires='>=3.10',
    # Only small packages: users bring a stack, often a compiled one, that must stay as it is.
    install_requires=[
        'filelock>=3.10',
        'ftfy>=6',
        'jinja2>=3',
        'prettytable',
        'pycocotools>=2.0.8',  # earlier ones write past the end of a damaged mask
        'tifffile>=2023,<2026',  # later ones may ask for a newer NumPy
        'tqdm>=4.60',
    ],
    extras_require={
        'mmseg': [
            'torch>=2.1',
            'mmsegmentation==1.2.2',
            'mmcv-lite==2.1.0',
            'mmengine>=0.10.7,<0.11',
            'regex',
            *PRIOR,
        ],
        'prior': PRIOR,
        'geo': GEO,
        'mmdet': MMDET,
        'dev': [
            *GEO,
            *MMDET,
            'import-linter',
            'mkdocs>=1.6,<2',
            'mypy',
            'onnx',
            'onnxruntime',
            'onnxscript',
            'pytest',
            'pytest-xdist',
            'ruff',
            'shapely>=2',
            'tensorboard',
            'transformers>=4.48',
            'types-PyYAML',
        ],
    },
    entry_points={'console_scripts': ['mmhcl = _mmhcl_command:main']},
)
