# Tables, spreadsheets, statistics, plots and IPython. BASE is the python image.
# Debian has no pyarrow, so pip fetches it, in a stage that the builder deletes as for requirements.Dockerfile.
# Its C++ headers, its tests and Flight, a network protocol, are left out.
ARG BASE
FROM ${BASE} AS packages
ARG BUILD_ID
LABEL reachd.temporary=${BUILD_ID}
COPY . /context
RUN PIP_CONFIG_FILE=/context/pip.conf pip install --root /packages --no-deps --only-binary :all: pyarrow==21.0.0 \
 && cd /packages/usr/local/lib/python3*/dist-packages/pyarrow && rm -r include src tests *flight*

# matplotlib takes a missing glyph from the next font of a list. The font for Chinese, Japanese and Korean is added to
# every such list here, because a setting in matplotlibrc would be undone by each style and by seaborn's themes.
FROM ${BASE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      python3-numpy python3-pandas python3-matplotlib python3-openpyxl python3-scipy python3-seaborn \
      python3-ipython python3-jinja2 fonts-wqy-microhei \
 && apt-get clean && rm -rf /var/lib/apt/lists/* \
 && find /usr/lib/python3/dist-packages/scipy -name tests -prune -exec rm -r {} + \
 && module=/usr/lib/python3/dist-packages/matplotlib/font_manager.py font=/usr/share/fonts/truetype/wqy/wqy-microhei.ttc \
 && test -f $font && grep -q "def _find_fonts_by_props" $module \
 && printf '%s\n' "" "_find_chosen_fonts = FontManager._find_fonts_by_props" \
      "FontManager._find_fonts_by_props = lambda *args, **options: [*_find_chosen_fonts(*args, **options), '$font']" \
      >> $module \
 && python3 -m compileall -q $module
COPY --from=packages /packages/usr/local/lib /usr/local/lib
ENV MPLBACKEND=Agg
